"""The one reader of chat messages, for imports and for servers' answers."""
