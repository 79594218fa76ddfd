"""Reading device code and judging where it runs. Nothing here touches the driver."""
