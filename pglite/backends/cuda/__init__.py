"""Training and smoothing on one GPU. The kernels and their launches are in pglite.cuda."""
