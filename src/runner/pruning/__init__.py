"""What the algorithms that cut heads and neurons share."""
