"""An S3 server on loopback that seems far away, and the study of builds and epochs on it."""
