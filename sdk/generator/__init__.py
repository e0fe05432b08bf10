"""Turns the broker's OpenAPI document into the generated files of both client libraries."""
