"""Protobuf documents, text or binary, read through a partial schema and edited without loss."""
