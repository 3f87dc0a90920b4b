"""Publishing: handing files and pages to the user."""
