"""Vulkan, through ctypes in a child process."""
