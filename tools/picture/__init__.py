"""What `trajfeed plot` reads, and how it draws that."""
