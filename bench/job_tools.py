"""Open WebUI's own loop has no computer, so this tool gives it the least that the jobs need."""

import subprocess
from pathlib import Path

FOLDER = Path("FOLDER_OF_THE_JOB")


class Tools:
    def bash(self, command: str, description: str = "") -> str:
        """Run a command."""
        return subprocess.getoutput(f"cd {FOLDER} && {command}")

    def view(self, path: str, view_range: list[int]) -> str:
        """Read lines of a file."""
        lines = (FOLDER / path).read_text().splitlines()
        return "\n".join(lines[view_range[0] - 1 : view_range[1]])

    def create(self, path: str, file_text: str) -> str:
        """Create a file."""
        (FOLDER / path).write_text(file_text)
        return f"Created {path}"

    def edit(self, path: str, old_str: str, new_str: str) -> str:
        """Replace text in a file."""
        (FOLDER / path).write_text((FOLDER / path).read_text().replace(old_str, new_str))
        return f"Edited {path}"

    def grep(self, pattern: str, glob: str, head_limit: int) -> str:
        """Search files."""
        return self.bash(f"grep -rnE --include='{glob}' '{pattern}' . | head -{head_limit}")
