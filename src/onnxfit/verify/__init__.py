"""Checks a result against its original by running both."""
