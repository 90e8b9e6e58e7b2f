"""What each release offered and stored, one folder for each, and the tests that hold today's package to it."""
