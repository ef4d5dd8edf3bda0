"""What jobtail shows and sends. Outputs see only what has been committed."""
