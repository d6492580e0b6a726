"""What Flask, Django and the command line share: settings, servers, commands and formatting."""
