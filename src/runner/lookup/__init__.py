"""The look-up student, which `lookup_student` delivers alone and `cascade` as its first stage."""
