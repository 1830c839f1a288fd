name: first_release
