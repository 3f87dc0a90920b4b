"""Projects: files of folders, other chats and knowledge, and saving to a folder."""
