"""What every case needs: processes, databases, a project to work in, and the table."""
