"""All that the pipe uses of Open WebUI's own code, which may change with any of its releases.

The names are looked up late, because the pipe also runs as a plain library.
"""

import pkgutil
from typing import Any

# Each part maps import paths to the members that are used. A missing name of the core disables the
# pipe, and any other only its part.
HOST_NAMES = {
    "core": {
        "internal.db.engine": "begin",
        "internal.db.get_async_db": "",
        "models.access_grants.AccessGrants": "has_access",
        "models.chats.Chat": "chat id title user_id",
        "models.chats.Chats": (
            "get_accessible_chat_by_id get_chat_by_id get_chat_by_id_and_user_id "
            "get_chat_title_by_id get_messages_map_by_chat_id is_chat_owner "
            "update_chat_tasks_by_id update_chat_title_by_id "
            "upsert_message_to_chat_by_id_and_message_id"
        ),
        "models.config.Config": "get",
        "models.functions.Function": "id is_active meta valves",
        "models.groups.Groups": "get_all_groups get_groups_by_member_id",
        "models.model_history.ModelHistories": "get_history_by_id",
        "models.models.Model": "id",
        "models.models.Models": "get_all_models get_model_by_id",
        "models.users.User": "created_at id name role settings",
        "models.users.UserModel": "",
        "models.users.Users": "get_user_by_id",
        "routers.tasks.generate_title": "",
        "socket.main.get_event_emitter": "",
        "utils.payload": "apply_model_params_to_body_openai apply_system_prompt_to_body",
        "utils.access_control.check_model_access": "",
        "utils.auth.VERIFIED_USER_ROLES": "",
        "utils.filter.get_filter_context": "",
        "utils.filter.get_filter_functions": "",
        "utils.filter.get_model_filter_ids": "",
        "utils.filter.process_filter_functions": "",
        "utils.middleware.get_message_list": "",
        "utils.middleware.get_system_oauth_token": "",
        "utils.middleware.process_messages_with_output": "",
        "utils.payload.apply_model_params_to_body_openai": "",
        "utils.payload.resolve_system_prompt": "",
        "utils.plugin.install_frontmatter_requirements": "",
        "utils.valves.decrypt_valves": "",
    },
    "connections": {
        "routers.ollama": "get_ollama_runtime_config resolve_api_config",
        "routers.openai": (
            "get_headers_and_cookies get_openai_connection get_openai_runtime_config"
        ),
    },
    "dialogs": {
        "socket.main.SESSION_POOL": "items",
        "socket.main.sio": "call emit",
    },
    "files": {
        "models.chats.Chat": "",
        "models.chats.ChatFile": "file_id id",
        "models.chats.Chats": "insert_chat_files",
        "models.files.File": "id meta path user_id",
        "models.files.Files": "delete_file_by_id get_file_by_id update_file_data_by_id",
        "models.knowledge.KnowledgeFile": "file_id id",
        "routers.files.upload_file_handler": "",
        "storage.provider.Storage": "delete_file get_file",
        "utils.middleware": (
            "CITATION_TOOL_NAMES get_citation_source_from_tool_result process_tool_result "
            "terminal_event_handler"
        ),
        "utils.access_control.files.has_access_to_file": "",
    },
    "notifications": {
        "events.EVENTS": "CHAT_FINISHED",
        "events.publish_event": "",
        "tasks.has_active_tasks": "",
        "tasks.redis_cleanup_task": "",
    },
    "projects": {
        "models.chats.Chats": "get_chat_folder_id",
        "models.files.Files": "get_file_metadatas_by_ids",
        "models.folders.FolderUpdateForm": "",
        "models.folders.Folders": "get_folder_by_id update_folder_by_id_and_user_id",
        "models.knowledge.Knowledges": "get_file_metadatas_by_id get_knowledge_by_id",
        "routers.folders.check_folders_permission": "",
        "utils.access_control.files.get_accessible_folder_files": "",
        "utils.access_control.files.get_owner_accessible_folder_files": "",
        "utils.access_control.folders.has_folder_access": "",
    },
    "skills": {
        "models.skills.Skill": "id",
        "models.skills.SkillForm": "",
        "models.skills.Skills": "get_skills",
        "routers.skills": "create_new_skill delete_skill_by_id update_skill_by_id",
    },
}
HOST_PATHS = {path.rpartition(".")[2]: path for names in HOST_NAMES.values() for path in names}


class WebUINames:
    def __getattr__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"open_webui.{HOST_PATHS[name]}")


webui = WebUINames()


def missing_name(part: str) -> str:
    """Name what this Open WebUI lacks of that part, if anything."""
    for path, members in HOST_NAMES[part].items():
        for name in (path, *(f"{path}.{member}" for member in members.split())):
            try:
                pkgutil.resolve_name(f"open_webui.{name}")
            except (ImportError, AttributeError):
                return f"open_webui.{name}"
    return ""
