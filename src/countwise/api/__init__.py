"""The steps on AnnData: thin wrappers that read and write scanpy's keys."""
