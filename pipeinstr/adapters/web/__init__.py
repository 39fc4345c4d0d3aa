"""Web frameworks and model servers: their requests, routes and steps."""
