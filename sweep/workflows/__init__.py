"""The procedures behind the API (sweep, confirm, train, check, evaluate), and the steps that they share."""
