"""The driver library: loading it, checked calls and the ownership of handles."""
