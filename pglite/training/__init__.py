"""One pass: what it holds, and how it is trained."""
