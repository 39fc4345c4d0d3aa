"""Changes code that is not the user's to edit: the libraries that the adapters know, and the user's targets."""
