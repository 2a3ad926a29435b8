"""Batches in, optimiser steps out, through DeepSpeed."""
