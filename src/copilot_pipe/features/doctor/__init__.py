"""Doctor: an admin's check of the installation."""
