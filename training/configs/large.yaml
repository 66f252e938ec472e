# The default architecture with about 10 million parameters, for a GPU.
extends: default_gpu
network: {tokens: 128, width: 320, heads: 5, local_width: 64, encoder_layers: 6, decoder_layers: 5}
steps: 60000
learning_rate: 2.0e-3
