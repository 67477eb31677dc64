"""The main job: every step from raw counts to markers, in order."""
