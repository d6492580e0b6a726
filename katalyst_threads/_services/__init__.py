"""Services that declare their own jobs, and the application that starts and closes them."""
