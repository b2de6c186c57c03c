"""NVIDIA's job, `spark_data_utils.py --low_mem` of DeepLearningExamples."""
