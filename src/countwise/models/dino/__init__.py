"""The parts of Dino (Brown et al. 2021): the depth slope, the mixtures and the resampling."""
