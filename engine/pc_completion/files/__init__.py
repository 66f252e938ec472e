"""Read cloud files, and write completed objects as clouds, meshes or JSON."""

from pc_completion.files.cloud import Cloud
from pc_completion.files.reading import read_cloud, read_cloud_fields
from pc_completion.files.writing import check_output_format, write_completions

__all__ = ["Cloud", "check_output_format", "read_cloud", "read_cloud_fields", "write_completions"]
