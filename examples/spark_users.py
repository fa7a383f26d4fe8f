"""Writes a DataFrame to Firestore, and reads it back: spark_users.py firestore://PROJECT/users"""

import sys

import firehaul.spark
from pyspark.sql import SparkSession

address = sys.argv[1]
spark = SparkSession.builder.getOrCreate()
firehaul.spark.register(spark)

users = spark.sql("""
    VALUES ('ada@example.com', 36), ('bob@example.com', 17), ('eve@example.com', 52) t(email, age)
""")
users.write.format("firehaul").option("id", "email").mode("append").save(address)

spark.read.format("firehaul").load(address).where("age >= 21").show()
