"""The commands: arguments in, diagnostics out."""
