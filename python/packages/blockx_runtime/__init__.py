"""Code shared by drivers and executors. Every executor imports this package at startup, so keep its imports cheap."""
