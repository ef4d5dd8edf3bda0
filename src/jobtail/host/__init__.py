"""What jobtail needs to know of the machine that it runs on."""
