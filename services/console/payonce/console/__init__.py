"""The operators' console: pages rendered on the server, which act only through the case_service."""
