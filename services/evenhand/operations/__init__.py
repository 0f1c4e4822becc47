"""What an operator sees of the services: metrics, health and status, and the HTTP server that shows them."""
