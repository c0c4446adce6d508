"""What placement did, as text, JSON and a picture."""
