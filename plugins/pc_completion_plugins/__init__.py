"""Point-cloud operators. An operator's directory has its reference, CPU, CUDA and TensorRT versions."""
