"""What all tests share: Vulkan's validation layer is on, and its messages are errors."""

import os

os.environ["XDSL_MMA_VULKAN_VALIDATE"] = "1"
