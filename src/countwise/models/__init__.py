"""Models of counts that several methods share."""
