"""Batch trace-norm fits, each with a certificate."""
