"""What every feature that uses a store needs: connections, documents, leases and late writes."""
