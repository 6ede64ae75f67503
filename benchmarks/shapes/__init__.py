"""The count found under each shape, by this package and by two peers."""
