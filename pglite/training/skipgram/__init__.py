"""The trainer that learns from random walks, by skip-gram with negative sampling."""
