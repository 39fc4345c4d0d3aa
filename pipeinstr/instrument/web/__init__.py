"""Times requests to web applications. The adapter of each framework says where its routes and steps are."""
