"""Arrays, copies, streams and other libraries, on a GPU."""
