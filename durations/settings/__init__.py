"""The settings of a project: ``[tool.shardctl]`` and the ``SHARDCTL_*`` variables."""
