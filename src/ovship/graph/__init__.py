"""Model families as OpenVINO graphs, and the IR format."""
