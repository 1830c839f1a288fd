name: torch
