driver: lab
locations:
  - name: lab
    server: unix:lab.sock
    leases:
      shop: akash1qyqszqgpqyqszqgpqyqszqgpqyqszqgplgve5x/101/1/1/akash1qgpqyqszqgpqyqszqgpqyqszqgpqyqszwv2uls
  - {name: west, server: "west.example.com:7443", group: west}
