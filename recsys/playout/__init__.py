"""Random playout on any class of experts (Cesa-Bianchi and Shamir, 2011), on the scale [−1, 1]."""
