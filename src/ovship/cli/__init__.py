"""The commands: parse, call one function, print. The only package that prints or exits."""
