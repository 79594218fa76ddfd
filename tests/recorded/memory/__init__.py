"""Arrays, copies, streams and other libraries, on the recording driver."""
